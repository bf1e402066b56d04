# Seeded faults. mutants/run says what a patch must hold.
MUTANTS := $(patsubst stress/%.patch,%,$(wildcard stress/mutants/*.patch))
PACKAGES_mutants += $(CLANG_PACKAGES) libcmocka-dev patch

.PHONY: mutants $(MUTANTS)
mutants: $(MUTANTS) ## plant each fault of mutants/ in turn, and see its check catch it (one: make mutants/NAME)

$(MUTANTS): stress-build tsan-build $(B)/torture/recipe
	@$(if $(SANITIZE),$(error mutants picks its own builds: leave out SANITIZE))$(SEEDED) stress/mutants/run stress/$@.patch

ifeq ($(SANITIZE),thread)
tsan-build: $(B)/torture/recipe
endif

# How the torture build is compiled and linked, and from which objects.
$(B)/torture/recipe: $(B)/torture/libpincache.so.$(ABI)
	@printf '%s\n' '$(COMPILE) $(TORTURE_FLAGS)' \
	    '$(LINK) -shared -Wl,-Bsymbolic-functions,--version-script=src/exports.map,-z,now $(TORTURE_LIBRARY_LINK)' \
	    '$(TORTURE_OBJECTS)' >$@
