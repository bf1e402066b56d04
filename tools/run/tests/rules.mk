# The proofs of pincache-run under real MPI stacks, and its demonstration. Both run in the guest.
RUN_BUILD := $(B)/run
JOB_SOURCES := tools/run/tests/job.c tools/run/tests/ways.c
JOB_DEPENDS := $(JOB_SOURCES) tools/run/tests/ways.h $(B)/flags

# Open MPI comes with MPICH, and has the higher priority among Debian's alternatives, so mpicc and mpirun stay its.
PACKAGES_demo-mpi += libopenmpi-dev openmpi-bin libfabric-dev guest
PACKAGES_test-run += $(PACKAGES_demo-mpi) mpich libmpich-dev netpipe-openmpi perftest ucx-utils libfabric-bin \
    libucx-dev $(CLANG_PACKAGES)

RUN_JOBS := $(foreach mpi,debian-openmpi debian-mpich conda-openmpi conda-mpich,$(RUN_BUILD)/job-$(mpi)) \
    $(foreach compiler,gcc clang,$(foreach kind,thread address,$(RUN_BUILD)/sanitized-$(compiler)-$(kind)))
# All that pincache-run hands to a job.
RUN_PARTS = all $(B)/pincache-run

.PHONY: test-run demo-mpi
test-run: $(RUN_PARTS) $(RUN_JOBS) $(RUN_BUILD)/plugin.so ## prove pincache-run under real MPI stacks, in the guest
	@tools/run/tests/prove $(B)

demo-mpi: $(RUN_PARTS) $(RUN_BUILD)/job-debian-openmpi ## show an MPI job corrupt on the stock stack, and right on ours
	@tools/run/tests/demo $(B)

$(RUN_BUILD)/conda-%.prefix: tools/run/tests/find-stack FORCE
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
