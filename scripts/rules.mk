.PHONY: test-rhel8
test-rhel8: | $(filter setup,$(MAKECMDGOALS)) ## build against RHEL 8's headers and libc (needs micromamba)
	+@scripts/build-for-rhel8 build/rhel8 --no-print-directory OPENMPI=no all
