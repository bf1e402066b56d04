$(B)/tests/test_ranges: $(call objects,src/monitor/ranges.c)
