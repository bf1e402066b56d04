# The ABI, against the baseline in abi/baseline. One baseline serves x86-64 and arm64.
$(foreach goal,abi abi-baseline test-abi,$(eval PACKAGES_$(goal) += abigail-tools))
ABI_LIBRARIES := $(B)/libpincache.so $(ALL_BACKENDS:%=$(B)/libpincache-%.so)

.PHONY: abi abi-baseline test-abi
abi: $(B)/abi/made ## fail if a program built with the baseline's headers could break
	@scripts/quietly 'abi/compare abi/baseline $(<D)'

abi-baseline: $(B)/abi/made ## make the present ABI the baseline, so that its additions are guarded too
	cp $(addprefix $(<D)/,types constants symbols) abi/baseline

test-abi: $(B)/libpincache.a
	@scripts/quietly 'abi/test.sh $<'

$(B)/abi/made: abi/dump $(ABI_LIBRARIES) $(wildcard include/pincache/*.h)
	@CC='$(CC)' abi/dump $(@D) $(ABI_LIBRARIES)
	@touch $@
