# The examples. The CUDA one is built where cuda.h has dmabuf (11.7), and linked with the toolkit's stub of the driver.
CUDA_HOME ?= /usr/local/cuda
HAVE_CUDA := $(and $(wildcard $(CUDA_HOME)/lib64/stubs/libcuda.so),\
    $(shell grep -ls cuMemGetHandleForAddressRange '$(CUDA_HOME)/include/cuda.h'))
EXAMPLES := $(addprefix $(B)/examples/,progress_thread $(if $(HAVE_CUDA),cuda_dmabuf))

.PHONY: examples
examples: $(EXAMPLES) ## build the programs of examples/
	@$(if $(HAVE_CUDA),,echo 'Left out: examples/cuda_dmabuf (no CUDA toolkit under CUDA_HOME=$(CUDA_HOME))')
test-build: $(EXAMPLES)

$(B)/obj/examples/cuda_dmabuf.o tidy/examples/cuda_dmabuf.c: private OBJECT_FLAGS = -isystem $(CUDA_HOME)/include
$(B)/examples/cuda_dmabuf: private EXAMPLE_LIBRARIES = -L$(CUDA_HOME)/lib64/stubs -lcuda
# Without cuda.h, clang-tidy cannot read it.
UNTIDY_FILES += $(if $(HAVE_CUDA),,examples/cuda_dmabuf.c)

$(EXAMPLES): $(B)/examples/%: $(B)/obj/examples/%.o $(call objects,tools/copy/loopback.c) $(LIBRARIES)
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) $(filter %.o,$^) -L$(B) -Wl,-rpath,'$$ORIGIN/..' -lpincache-verbs -lpincache -libverbs \
	    $(EXAMPLE_LIBRARIES) -o $@
