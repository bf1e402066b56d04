# The manual pages, made from the headers' comments: those of each header in a directory of its name.
MANUALS := $(patsubst include/pincache/%.h,$(B)/man/%/made,$(wildcard include/pincache/*.h))

.PHONY: man
man: $(MANUALS) ## make the manual pages, in build/man

$(B)/man/%/made: include/pincache/%.h include/pincache/pincache.h packaging/man/pages.awk
	@rm -rf $(@D) && mkdir -p $(@D)
	$(call say,MAN)
	awk -v directory=$(@D) -v version=$(VERSION) -f packaging/man/pages.awk $< >$@
