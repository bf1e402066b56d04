# libpincache-preload, which pincache-run puts in front of libibverbs.
PRELOAD := $(B)/libpincache-preload.so
PRELOAD_SOURCES := $(wildcard integrations/verbs/*.c)

$(call objects,$(PRELOAD_SOURCES)) $(PRELOAD_SOURCES:%=tidy/%): private OBJECT_FLAGS = -Isrc -Wconversion -fPIC \
    -fvisibility=hidden -fno-plt -DBACKEND_FILE='"libpincache-verbs.so.$(ABI)"'

# It loads the verbs backend at first need, and links no libibverbs; see domains.c.
$(PRELOAD): $(call objects,$(PRELOAD_SOURCES)) integrations/verbs/exports.map $(B)/libpincache.so \
    | $(B)/libpincache-verbs.so
	$(call say,LD)
	$(LINK) -shared -Wl,-soname,$(@F),-Bsymbolic-functions,--version-script=integrations/verbs/exports.map \
	    -Wl,-z,nodelete,-z,now,-rpath,'$$ORIGIN' $(filter %.o,$^) $(B)/libpincache.so -ldl -o $@

.PHONY: install-preload uninstall-preload
ifneq ($(filter verbs,$(BACKENDS)),)
all: $(PRELOAD)
install: install-preload
else
NOT_BUILT += libpincache-preload
endif
uninstall: uninstall-preload

install-preload: $(PRELOAD)
	umask 022 && mkdir -p $(call quote,$(DESTDIR)$(LIBDIR))
	install -m 755 $(PRELOAD) $(call quote,$(DESTDIR)$(LIBDIR))

uninstall-preload:
	rm -f $(call quote,$(DESTDIR)$(LIBDIR)/$(notdir $(PRELOAD)))
