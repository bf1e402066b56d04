# libFuzzer targets for our parsers. Each fuzz/NAME.c starts from fuzz/seeds/NAME, and keeps its finds in build/fuzz.
FUZZERS := $(patsubst fuzz/%.c,%,$(wildcard fuzz/*.c))
FUZZ_RUNS ?= 20000
PACKAGES_fuzz += $(CLANG_PACKAGES)

.PHONY: fuzz $(FUZZERS:%=fuzz-%)
fuzz: $(FUZZERS:%=fuzz-%) ## fuzz the parsers under ASan and UBSan (FUZZ_RUNS=20000, SEED=)

$(FUZZERS:%=fuzz-%): fuzz-%: build/fuzz/%
	@mkdir -p $<.corpus
	@scripts/quietly '$< -runs=$(FUZZ_RUNS) -seed=$(or $(SEED),0) -max_len=512 -timeout=60 -artifact_prefix=$<- $<.corpus fuzz/seeds/$*'

build/fuzz/maps: src/monitor/maps.c
build/fuzz/settings: src/cache/environment.c src/cache/parse.c

$(FUZZERS:%=build/fuzz/%): build/fuzz/%: fuzz/%.c $(wildcard fuzz/*.h src/*/*.h) | $(filter setup,$(MAKECMDGOALS))
	@mkdir -p $(@D)
	clang $(LANGUAGE) -Isrc $(WARNINGS) -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
	    $(filter %.c,$^) -o $@
