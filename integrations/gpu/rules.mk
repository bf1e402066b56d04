# What the libfabric hook and the Open MPI component share to recognize a GPU's memory, and a fake driver for tests.
GPU_SOURCES := integrations/gpu/cuda.c
FAKE_CUDA := $(B)/integrations/gpu/libcuda.so.1

$(call objects,$(GPU_SOURCES)) $(GPU_SOURCES:%=tidy/%): private OBJECT_FLAGS = $(LIBRARY_FLAGS) -Iintegrations
$(B)/obj/integrations/gpu/fake/fake_cuda.o: private OBJECT_FLAGS = -fPIC

$(FAKE_CUDA): $(B)/obj/integrations/gpu/fake/fake_cuda.o
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) -shared -Wl,-soname,$(@F) $< -o $@
