# The ABI, against the baseline in packaging/abi/baseline. One baseline serves x86-64 and arm64.
$(foreach goal,abi abi-baseline test-abi,$(eval PACKAGES_$(goal) += abigail-tools))
ABI_LIBRARIES := $(B)/libpincache.so $(ALL_BACKENDS:%=$(B)/libpincache-%.so)

.PHONY: abi abi-baseline test-abi
abi: $(B)/abi/made ## fail if a program built with the baseline's headers could break
	@scripts/quietly 'packaging/abi/compare packaging/abi/baseline $(<D)'

abi-baseline: $(B)/abi/made ## make the present ABI the baseline, so that its additions are guarded too
	cp $(addprefix $(<D)/,types constants symbols) packaging/abi/baseline

test-abi: $(B)/libpincache.a
	@scripts/quietly 'packaging/abi/test.sh $<'

$(B)/abi/made: packaging/abi/dump $(ABI_LIBRARIES) $(wildcard include/pincache/*.h)
	@CC='$(CC)' packaging/abi/dump $(@D) $(ABI_LIBRARIES)
	@touch $@
