# The proofs of pincache-run under real MPI stacks, and its demonstration. Both run in the guest.
RUN_BUILD := $(B)/run
JOB_SOURCES := tools/run/tests/job.c tools/run/tests/ways.c
JOB_DEPENDS := $(JOB_SOURCES) tools/run/tests/ways.h $(B)/flags

# Open MPI is always installed with MPICH. Debian's alternatives prefer it, so mpicc and mpirun remain Open MPI's.
PACKAGES_demo-mpi += libopenmpi-dev openmpi-bin libfabric-dev guest
PACKAGES_test-run += $(PACKAGES_demo-mpi) mpich libmpich-dev netpipe-openmpi perftest ucx-utils libfabric-bin \
    $(CLANG_PACKAGES)

# Ranks poll, so a guest with one CPU wastes the least; under make -j the two guests run side by side.
prove = scripts/softroce-run --cpus 1 --mem 3072 --timeout 1500 tools/run/tests/prove.sh $(B) $(1)

.PHONY: test-run test-run-debian test-run-conda demo-mpi
test-run: test-run-debian test-run-conda ## prove pincache-run under real MPI stacks, in the guest

test-run-debian: all openmpi $(addprefix $(RUN_BUILD)/,job-debian-openmpi job-debian-mpich plugin.so)
	@$(call prove,debian)

ifeq ($(and $(shell command -v micromamba),$(shell uname -m)),x86_64)
test-run-conda: all openmpi $(addprefix $(RUN_BUILD)/,job-conda-openmpi job-conda-mpich plugin.so \
    sanitized-gcc-thread sanitized-gcc-address sanitized-clang-thread sanitized-clang-address)
	@$(call prove,conda)
else
test-run-conda:
	@echo "skipped: conda-forge's MPI does not work here: it needs micromamba and x86-64"
endif

demo-mpi: all openmpi $(RUN_BUILD)/job-debian-openmpi ## show an MPI job corrupt on the stock stack, and right on ours
	@echo 'Starting a QEMU guest with a software RDMA device. Nothing leaves it.'
	@scripts/softroce-run --cpus 1 tools/run/tests/demo.sh $(B)

$(RUN_BUILD)/conda-%.prefix: tools/run/tests/find-stack FORCE | $(filter setup,$(MAKECMDGOALS))
	@mkdir -p $(@D)
	prefix=$$($< $*) && ln -sfn "$$prefix" $@

# $(call build_job,COMPILER AND FLAGS,LIBRARIES). It is a user's program, and knows nothing of pincache.
build_job = mkdir -p $(@D) && $(1) -std=gnu11 -D_GNU_SOURCE -O2 -g -pthread $(JOB_SOURCES) $(2) -ldl -o $@
conda_flags = -I$(RUN_BUILD)/$(1).prefix/include -L$(RUN_BUILD)/$(1).prefix/lib \
    -Wl,-rpath,"$$(readlink $(RUN_BUILD)/$(1).prefix)/lib",--allow-shlib-undefined -lmpi

$(RUN_BUILD)/job-debian-%: $(JOB_DEPENDS)
	$(call say,CC)
	$(call build_job,mpicc.$*)

$(RUN_BUILD)/job-conda-%: $(JOB_DEPENDS) | $(RUN_BUILD)/conda-%.prefix
	$(call say,CC)
	$(call build_job,gcc,$(call conda_flags,conda-$*))

$(RUN_BUILD)/sanitized-%: $(JOB_DEPENDS) | $(RUN_BUILD)/conda-mpich.prefix
	$(call say,CC)
	$(call build_job,$(subst -, -fsanitize=,$*),$(call conda_flags,conda-mpich))

$(RUN_BUILD)/plugin.so: tools/run/tests/plugin.c tools/run/tests/ways.h $(B)/flags
	@mkdir -p $(@D)
	$(call say,CC)
	$(CC) -shared -fPIC $< -o $@

tidy/tools/run/tests/job.c: private OBJECT_FLAGS = $(MPI_INCLUDES)
