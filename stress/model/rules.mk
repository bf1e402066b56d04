# Spin models. model/run says how each declares its variants.
MODELS := $(wildcard stress/model/*.pml)
PACKAGES_model += spin

.PHONY: model $(MODELS:%=check/%)
model: $(MODELS:%=check/%) ## check the Spin models, and that Spin rejects their broken variants

$(MODELS:%=check/%): check/stress/model/%.pml: | $(filter setup,$(MAKECMDGOALS))
	@stress/model/run stress/model/$*.pml build/model/$*
