# pincache-run. It links none of our libraries, and finds them from its own place.
RUN_SOURCES := $(wildcard tools/run/*.c)
RUN_FLAGS = -Isrc -Wconversion -DHOOKS_FILE='"libpincache-hooks.so.$(ABI)"' \
    -DMULTIARCH='"$(shell $(CC) -print-multiarch 2>/dev/null)"'

.PHONY: install-run uninstall-run
all: $(B)/pincache-run
install: install-run
uninstall: uninstall-run

$(call objects,$(RUN_SOURCES)) $(RUN_SOURCES:%=tidy/%): private OBJECT_FLAGS = $(RUN_FLAGS) -DINSTALLED=0 \
    -DLIBRARY_DIRECTORY='"."'

$(B)/pincache-run: $(call objects,$(RUN_SOURCES)) | $(B)/libpincache-hooks.so \
    $(if $(filter verbs,$(BACKENDS)),$(B)/libpincache-preload.so)
	$(call say,LD)
	$(LINK) $^ -o $@

install-run: $(B)/pincache-run
	@$(PLACES) tools/run/install $(LINK) $(LANGUAGE) $(CPPFLAGS) $(RUN_FLAGS) $(RUN_SOURCES)

uninstall-run:
	rm -f $(call quote,$(DESTDIR)$(PREFIX)/bin/pincache-run)
