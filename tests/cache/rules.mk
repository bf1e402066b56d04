test-build: $(B)/tests/loader

# Not linked with the library, which it loads and unloads itself.
$(B)/tests/loader: $(call objects,tests/cache/loader.c tests/support/harness.c tests/support/deny.c) $(LIBRARIES)
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) $(filter %.o,$^) -lcmocka -ldl -o $@
