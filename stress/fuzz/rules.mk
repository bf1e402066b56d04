# libFuzzer targets for our parsers. Each stress/fuzz/NAME.c starts from the inputs in stress/fuzz/seeds/NAME, and keeps
# the inputs that it finds in build/fuzz.
FUZZERS := $(patsubst stress/fuzz/%.c,%,$(wildcard stress/fuzz/*.c))
FUZZ_RUNS ?= 20000
FUZZ_BYTES_statistics := 2048
PACKAGES_fuzz += $(CLANG_PACKAGES)

.PHONY: fuzz $(FUZZERS:%=fuzz-%)
fuzz: $(FUZZERS:%=fuzz-%) ## fuzz the parsers under ASan and UBSan (FUZZ_RUNS=20000, SEED=)

$(FUZZERS:%=fuzz-%): fuzz-%: build/fuzz/%
	@mkdir -p $<.corpus
	@scripts/quietly '$< -runs=$(FUZZ_RUNS) -seed=$(or $(SEED),0) -max_len=$(or $(FUZZ_BYTES_$*),512) -timeout=60 -artifact_prefix=$<- $<.corpus stress/fuzz/seeds/$*'

build/fuzz/maps: src/monitor/maps.c
build/fuzz/settings: $(patsubst %,src/config/%.c,environment json parse) src/base/log.c
build/fuzz/statistics: tools/info/line.c tools/info/json_reader.c src/base/log.c \
    $(patsubst %,src/config/%.c,advice environment hotspots json parse snapshot)

$(FUZZERS:%=build/fuzz/%): build/fuzz/%: stress/fuzz/%.c $(wildcard stress/fuzz/*.h src/*/*.h tools/info/*.h) | $(filter setup,$(MAKECMDGOALS))
	@mkdir -p $(@D)
	$(call say,CC)
	clang $(LANGUAGE) -Isrc $(WARNINGS) -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
	    $(filter %.c,$^) -o $@
