# <pincache/pincache.hpp>. The sanitized builds run its test with clang, and lint fails if g++ or clang++ warns.
TEST_CXX = $(if $(SANITIZE),clang++,$(CXX))
CXX_CHECKED := -Iinclude -Itests -pedantic -Wall -Wextra -Wshadow -Wconversion
$(foreach goal,test test-host test-guest test-build lint,$(eval PACKAGES_$(goal) += g++))

test-build: $(B)/tests/test_cxx

$(B)/obj/tests/cxx/test_cxx.o: tests/cxx/test_cxx.cpp $(B)/flags
	@mkdir -p $(@D)
	$(call say,CXX)
	$(TEST_CXX) -std=c++17 $(CXX_CHECKED) $(SANITIZER) -pthread $(CPPFLAGS) -O1 -g -MMD -MP -c $< -o $@

$(B)/tests/test_cxx: $(B)/obj/tests/cxx/test_cxx.o $(LIBRARIES) $(B)/tests/libfake-verbs.so
	$(call say,LD)
	$(TEST_CXX) $(SANITIZER) -pthread $(LDFLAGS) $< -L$(B) -Wl,-rpath,'$$ORIGIN/..' -lpincache-verbs -lpincache-uring \
	    -lpincache $(LINK_FAKE_VERBS) -libverbs -lcmocka -o $@

.PHONY: lint-cxx
lint: lint-cxx
lint-cxx: | $(filter setup,$(MAKECMDGOALS))
	set -e; for compiler in g++ clang++; do \
	    $$compiler -std=c++17 $(CXX_CHECKED) -Werror -fsyntax-only tests/cxx/test_cxx.cpp; \
	    echo '#include <pincache/pincache.hpp>' | \
	        $$compiler -std=c++20 $(CXX_CHECKED) -Wold-style-cast -Werror -fsyntax-only -x c++ -; \
	done
