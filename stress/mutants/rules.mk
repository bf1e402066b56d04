# Seeded faults, in a folder for each part. stress/mutants/run and stress/mutants/plant say what a mutant holds.
MUTANT_FILES := $(wildcard stress/mutants/*/*.mutant)
mutant_goal = mutants/$(basename $(notdir $(1)))
mutant_part = mutants-$(notdir $(patsubst %/,%,$(dir $(1))))
MUTANTS := $(foreach path,$(MUTANT_FILES),$(call mutant_goal,$(path)))
MUTANT_RECIPES := $(B)/torture/libpincache.recipe $(B)/torture/libpincache-hooks.recipe
PACKAGES_mutants += $(CLANG_PACKAGES) libcmocka-dev

.PHONY: mutants $(MUTANTS) $(sort $(foreach path,$(MUTANT_FILES),$(call mutant_part,$(path))))
mutants: $(MUTANTS) ## plant each seeded fault, and see its check catch it (some: mutants/NAME, mutants-PART)

# $(call mutant_rules,FILE,WORDS OF ITS CHECK THAT ARE BUILT)
define mutant_rules
$(call mutant_part,$(1)): $(call mutant_goal,$(1))
$(call mutant_goal,$(1)): $(1) $(if $(filter build/thread/%,$(2)),tsan-build,$(2) $(MUTANT_RECIPES))
endef
$(foreach path,$(MUTANT_FILES),$(eval $(call mutant_rules,$(path),$(filter build/%,$(file <$(path))))))

$(MUTANTS):
	@$(if $(SANITIZE),$(error mutants picks its own builds: leave out SANITIZE))$(SEEDED) \
	    stress/mutants/run $(filter %.mutant,$^)

ifeq ($(SANITIZE),thread)
tsan-build: $(MUTANT_RECIPES)
endif

# How each library is compiled and linked, and from which objects.
$(B)/torture/libpincache.recipe: $(B)/torture/libpincache.so.$(ABI)
	@printf '%s\n' '$(COMPILE) $(TORTURE_FLAGS)' \
	    '$(LINK) -shared -Wl,-Bsymbolic-functions,--version-script=src/exports.map,-z,now $(TORTURE_LIBRARY_LINK)' \
	    '$(TORTURE_OBJECTS)' >$@

$(B)/torture/libpincache-hooks.recipe: private SANITIZER =
$(B)/torture/libpincache-hooks.recipe: $(B)/libpincache-hooks.so.$(ABI)
	@mkdir -p $(@D)
	@printf '%s\n' '$(COMPILE) $(LIBRARY_FLAGS) -fno-builtin' \
	    '$(LINK) -shared -Wl,-Bsymbolic-functions,-z,nodelete,-z,now -ldl' '$(call objects,$(HOOKS_SOURCES))' >$@
