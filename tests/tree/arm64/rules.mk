# The tree's tests on arm64, for the NEON search: cross-built and run under qemu-user, or natively on such a host.
ARM64_TESTS := tests/test_reach tests/test_staging tests/test_tree tests/test_tree_property torture/test_linearizable
ARM64_ROOT := build/arm64/root

ifeq ($(shell uname -m),aarch64)
PACKAGES_arm64 += libcmocka-dev
else
PACKAGES_arm64 += gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
ARM64_LIBDIR := $(CURDIR)/$(ARM64_ROOT)/usr/lib/aarch64-linux-gnu
ARM64_CROSS := CC=aarch64-linux-gnu-gcc LDFLAGS='-L$(ARM64_LIBDIR)' \
    CPPFLAGS='-isystem $(ARM64_ROOT)/usr/include -isystem $(ARM64_ROOT)/usr/include/aarch64-linux-gnu'
ARM64_RUN := qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=$(ARM64_ROOT)/usr/lib/aarch64-linux-gnu
arm64: $(ARM64_ROOT)/fetched
endif

.PHONY: arm64
arm64: | $(filter setup,$(MAKECMDGOALS)) ## run the tree's tests on arm64, under qemu-user on other hosts
	@$(MAKE) --no-print-directory B=build/arm64 SANITIZE= NAMES=pincache $(ARM64_CROSS) $(ARM64_TESTS:%=build/arm64/%)
	@$(SEEDED) TEST_REQUIRE='vector search' scripts/quietly $(ARM64_TESTS:%='$(ARM64_RUN) build/arm64/%')

$(ARM64_ROOT)/fetched: tests/tree/arm64/fetch-libraries | $(filter setup,$(MAKECMDGOALS))
	$< $(@D)
	@touch $@
