# The Open MPI component, for the installation that MPICC belongs to.
MPICC ?= mpicc
COMPONENT := $(B)/openmpi/mca_rcache_grdma.so
COMPONENT_SOURCES := $(wildcard integrations/openmpi/*.c)
COMPONENT_CHECKS := $(wildcard integrations/openmpi/*/*.c integrations/openmpi/*/*/*.c)
# The component is one directory below the libraries, installed as in the build, so the same rpath works in both places.
COMPONENT_DIRECTORY = $(LIBDIR)/pincache-openmpi
MPI_BUILD := $(B)/integrations/openmpi
MPI_TESTS := openmpi $(addprefix $(MPI_BUILD)/,threads windows test_module no_invalidation.so) $(FAKE_CUDA)
# 5.0's internal headers include PMIx's, which mpicc does not name.
MPI_INCLUDES = $(addprefix -isystem ,$(shell $(MPICC) --showme:incdirs)) \
    $(patsubst -I%,-idirafter %,$(shell pkg-config --silence-errors --cflags-only-I pmix))
MPI_PATHS = $(foreach directory,$(shell $(MPICC) --showme:libdirs),-L$(directory) -Wl,-rpath,$(directory))

PACKAGES_openmpi += libopenmpi-dev openmpi-bin
PACKAGES_install-openmpi += $(PACKAGES_openmpi)
PACKAGES_bench-openmpi += $(PACKAGES_openmpi)
PACKAGES_test-openmpi-host += $(PACKAGES_openmpi) libcmocka-dev netpipe-openmpi python3-mpi4py
PACKAGES_test-openmpi-guest += $(PACKAGES_openmpi) libcmocka-dev guest
PACKAGES_test-openmpi += $(PACKAGES_test-openmpi-host) $(PACKAGES_test-openmpi-guest)

.PHONY: openmpi test-openmpi test-openmpi-host test-openmpi-guest bench-openmpi install-openmpi uninstall-openmpi
openmpi: $(COMPONENT) $(B)/pincache-mpirun ## build the Open MPI component and pincache-mpirun (MPICC= picks the MPI)

# This file changes when MPICC leads to another installation, so that everything compiled against Open MPI is rebuilt.
$(MPI_BUILD)/version: FORCE | $(filter setup,$(MAKECMDGOALS))
	@mkdir -p $(@D)
	@found=$$(integrations/openmpi/find-openmpi '$(MPICC)' && $(MPICC) --showme:incdirs) && \
	    { echo "$$found" | cmp -s - $@ || echo "$$found" >$@; }

$(call objects,$(COMPONENT_SOURCES) $(COMPONENT_CHECKS)): $(MPI_BUILD)/version
$(call objects,$(COMPONENT_SOURCES)) $(COMPONENT_SOURCES:%=tidy/%): private OBJECT_FLAGS = $(MPI_INCLUDES) \
    -Isrc -Iintegrations -Wconversion -fPIC -fvisibility=hidden -fno-plt -DCOMPONENT_VERSION='"$(VERSION)"'
$(call objects,$(COMPONENT_CHECKS)) $(COMPONENT_CHECKS:%=tidy/%): private OBJECT_FLAGS = $(MPI_INCLUDES) -I. -fPIC

# $(call add_second_name,DIRECTORY): 5.0 loads the component as "pincache"; see component.c.
add_second_name = rm -f '$(1)/mca_rcache_pincache.so' && \
    if grep -q '^5\.' $(MPI_BUILD)/version; then ln -s mca_rcache_grdma.so '$(1)/mca_rcache_pincache.so'; fi

# nodelete: a thread may still be inside free, and so inside the component.
$(COMPONENT): $(call objects,$(COMPONENT_SOURCES) $(GPU_SOURCES)) $(B)/libpincache.so
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) -shared -Wl,-z,nodelete,-z,now,-rpath,'$$ORIGIN/..' $(filter %.o,$^) -L$(B) -lpincache $(MPI_PATHS) \
	    -lopen-pal -ldl -o $@
	$(call add_second_name,$(@D))
	head -n 1 $(MPI_BUILD)/version >$(@D)/version

# $(call write_mpirun,FILE,the component's directory as seen from there)
write_mpirun = sed -e "s|@OPENMPI_VERSION@|$$(head -n 1 $(MPI_BUILD)/version)|" -e "s|@COMPONENT_DIRECTORY@|$(2)|" \
    integrations/openmpi/pincache-mpirun.in >'$(1)' && chmod 755 '$(1)'

$(B)/pincache-mpirun: integrations/openmpi/pincache-mpirun.in $(MPI_BUILD)/version
	$(call say,GEN)
	$(call write_mpirun,$@,openmpi)

install-openmpi: openmpi install ## as install, but fail if the component cannot be built
	install -d '$(DESTDIR)$(PREFIX)/bin' '$(DESTDIR)$(COMPONENT_DIRECTORY)'
	install -m 755 $(COMPONENT) '$(DESTDIR)$(COMPONENT_DIRECTORY)'
	install -m 644 $(B)/openmpi/version '$(DESTDIR)$(COMPONENT_DIRECTORY)'
	$(call add_second_name,$(DESTDIR)$(COMPONENT_DIRECTORY))
	$(call write_mpirun,$(DESTDIR)$(PREFIX)/bin/pincache-mpirun,$$(realpath -m \
	    --relative-to='$(DESTDIR)$(PREFIX)/bin' '$(DESTDIR)$(COMPONENT_DIRECTORY)'))

uninstall-openmpi: ## remove the component and pincache-mpirun, and leave the libraries
	rm -f '$(DESTDIR)$(PREFIX)/bin/pincache-mpirun' '$(DESTDIR)$(COMPONENT_DIRECTORY)'/mca_rcache_*.so \
	    '$(DESTDIR)$(COMPONENT_DIRECTORY)/version'
	[ ! -d '$(DESTDIR)$(COMPONENT_DIRECTORY)' ] || rmdir --ignore-fail-on-non-empty '$(DESTDIR)$(COMPONENT_DIRECTORY)'

test-openmpi: test-openmpi-host test-openmpi-guest ## test the component, here and in the guest

test-openmpi-host: all $(MPI_TESTS) ## run only the component's tests that need no guest
	@integrations/openmpi/tests/host.sh $(B)

test-openmpi-guest: all $(MPI_TESTS) $(MPI_BUILD)/rc/mca_btl_rc.so
	@scripts/softroce-run integrations/openmpi/tests/guest.sh $(B)

$(MPI_BUILD)/threads $(MPI_BUILD)/windows: $(MPI_BUILD)/%: $(B)/obj/integrations/openmpi/tests/%.o
	$(call say,LD)
	$(LINK) $< $(MPI_PATHS) -lmpi -o $@

$(MPI_BUILD)/no_invalidation.so: $(B)/obj/integrations/openmpi/tests/no_invalidation.o
	$(call say,LD)
	$(LINK) -shared $< -o $@

# loopback.c is compiled again, as code for a shared object.
$(MPI_BUILD)/rc/mca_btl_rc.so: $(call objects,$(wildcard integrations/openmpi/tests/rc/*.c)) tools/copy/loopback.c
	@mkdir -p $(@D)
	$(call say,LD)
	$(LINK) $(LANGUAGE) -shared -fPIC -Wl,-Bsymbolic $^ $(MPI_PATHS) -lopen-pal -libverbs -o $@

$(MPI_BUILD)/test_module: $(call objects,integrations/openmpi/tests/test_module.c \
    tests/support/harness.c tests/support/deny.c) $(FAKE_CUDA)
	$(call say,LD)
	$(LINK) $^ -Wl,-rpath,$(abspath $(dir $(FAKE_CUDA))) $(MPI_PATHS) -lmpi -lopen-pal -lcmocka -o $@

bench-openmpi: openmpi $(MPI_BUILD)/compare $(MPI_BUILD)/worker ## compare with stock Open MPI (ONLY= names the work)
	@echo "Open MPI $$(head -n 1 $(MPI_BUILD)/version)"; echo
	@$(MPI_BUILD)/compare $(B)/pincache-mpirun $(MPI_BUILD)/worker $(ONLY)

$(MPI_BUILD)/compare: $(B)/obj/integrations/openmpi/bench/compare.o
	$(call say,LD)
	$(LINK) $< -o $@

$(MPI_BUILD)/worker: $(B)/obj/integrations/openmpi/bench/worker.o
	$(call say,LD)
	$(LINK) $< $(MPI_PATHS) -lmpi -lopen-pal -ldl -o $@
