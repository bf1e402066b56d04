# Installing, the source archive, and the checks of a release.
SOURCE_ARCHIVE := build/pincache-$(VERSION).tar.gz

# A plain "make" builds all that is installed, so that "sudo make install" leaves no files of root's in build/.
ifneq ($(filter all install,$(or $(MAKECMDGOALS),all)),)
OPENMPI ?= $(if $(SANITIZE),no,$(if $(shell integrations/openmpi/find-openmpi '$(or $(MPICC),mpicc)' 2>/dev/null),yes,no))
WITH_OPENMPI := $(OPENMPI)
ifeq ($(filter yes no,$(WITH_OPENMPI)),)
$(error OPENMPI must be yes or no, not "$(OPENMPI)")
endif
all: man $(if $(filter yes,$(WITH_OPENMPI)),openmpi)
endif

ifneq ($(filter install% uninstall%,$(MAKECMDGOALS)),)
$(foreach name,PREFIX LIBDIR,$(if $(filter-out /%,$(firstword $($(name)))),\
    $(error $(name) must be an absolute path, not "$($(name))")))
endif

# $(call quote,TEXT) is one word for the shell.
quote = '$(subst ','\'',$(1))'
PLACES = $(foreach name,DESTDIR PREFIX LIBDIR,$(name)=$(call quote,$($(name))))

PACKAGES_dist += git

.PHONY: install uninstall dist
install: all man ## install the libraries, headers, programs and manual
	@$(PLACES) VERSION=$(VERSION) ABI=$(ABI) SEARCH=$(call quote,$(filter -L%,$(LDFLAGS))) \
	    packaging/install $(B) $(NAMES) pincache-hooks
	@$(foreach name,$(PROGRAMS),$(PLACES) packaging/install-program $(name) $(call link_program,$(name)) &&) :
	@$(if $(filter yes,$(WITH_OPENMPI)),$(MAKE) --no-print-directory --silent -o install -o openmpi install-openmpi && \
	    echo "Installed the Open MPI component and pincache-mpirun.")

uninstall: uninstall-openmpi ## remove all that install put under the same PREFIX, LIBDIR and DESTDIR
	@$(PLACES) ABI=$(ABI) packaging/uninstall

dist: | $(filter setup,$(MAKECMDGOALS)) ## make the source archive, in build/
	@packaging/dist $(SOURCE_ARCHIVE)

RELEASE_CHECKS := test-install abi test-abi test-headers test-info
PACKAGES_test-headers += g++
PACKAGES_test-install += cmake g++ git mandoc libjemalloc2 libopenmpi-dev openmpi-bin
PACKAGES_test-release = $(foreach goal,$(RELEASE_CHECKS),$(PACKAGES_$(goal)))

.PHONY: test-release test-headers test-install test-install-archive test-install-clone
test-release: $(RELEASE_CHECKS) ## check the ABI, the headers, pincache-info, and installing as a new user would

test-headers: $(LIBRARIES) $(ARCHIVES)
	@scripts/quietly 'packaging/tests/headers.sh $(B)'

test-install: test-install-archive test-install-clone
test-install-archive test-install-clone: test-install-%: dist
	@scripts/quietly 'packaging/tests/$*.sh $(SOURCE_ARCHIVE)'
