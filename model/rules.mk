# Spin models. model/run says how each declares its variants.
MODELS := $(wildcard model/*.pml)
PACKAGES_model += spin

.PHONY: model $(MODELS:%=check/%)
model: $(MODELS:%=check/%) ## check the Spin models, and that Spin rejects their broken variants

$(MODELS:%=check/%): check/model/%.pml: | $(filter setup,$(MAKECMDGOALS))
	@model/run model/$*.pml build/model/$*
