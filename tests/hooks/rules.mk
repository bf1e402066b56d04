HOOKS_TESTS := $(addprefix $(B)/tests/,test_hooks test_hooks_monitor test_hooks_data test_hooks_race)
HOOKS_PLUGIN := $(B)/tests/libhooks-plugin.so
$(foreach goal,$(TEST_GOALS),$(eval PACKAGES_$(goal) += g++ gdb))

$(HOOKS_TESTS): $(B)/libpincache-hooks.so
$(HOOKS_TESTS): private TEST_LIBRARIES += -Wl,--no-as-needed -lpincache-hooks -ldl
$(B)/tests/test_hooks_monitor $(B)/tests/test_hooks_data: $(call objects,tests/hooks/losses.c) $(HOOKS_PLUGIN)
$(B)/tests/test_hooks_data: $(call objects,tools/copy/loopback.c)
$(B)/tests/test_hooks_data: private TEST_LIBRARIES += -lpincache-uring -luring -lpincache-verbs -libverbs
test-build: $(if $(SANITIZE),,$(B)/tests/hooks-program $(B)/tests/libhooks-sizeless.so)

$(B)/tests/libhooks-sizeless.so: tests/hooks/sizeless.c
$(B)/tests/libhooks-dependency.so: tests/hooks/plugin.c
$(B)/tests/libhooks-dependency.so: private PLUGIN_FLAGS = -DBUFFER=dependency_buffer
$(HOOKS_PLUGIN): tests/hooks/plugin.c $(B)/tests/libhooks-dependency.so
$(HOOKS_PLUGIN): private PLUGIN_FLAGS = -L$(@D) -Wl,--no-as-needed,-rpath,'$$ORIGIN' -lhooks-dependency
$(B)/tests/libhooks-sizeless.so $(B)/tests/libhooks-dependency.so $(HOOKS_PLUGIN): $(B)/flags
	@mkdir -p $(@D)
	$(call say,CC)
	$(CC) $(CFLAGS) -fPIC -shared $(filter %.c,$^) $(PLUGIN_FLAGS) -o $@

# hooks-program-COMPILER-SANITIZER is the same program with a sanitizer, on the ordinary libraries.
HOOKS_SANITIZED := $(foreach compiler,g++ clang++,$(addprefix $(B)/tests/hooks-program-$(compiler)-,address thread))
$(B)/tests/hooks-program $(HOOKS_SANITIZED): tests/hooks/program.cpp $(LIBRARIES)
	@mkdir -p $(@D)
	$(call say,CXX)
	$(or $(word 3,$(subst -, ,$(@F))),$(CXX)) $(addprefix -fsanitize=,$(word 4,$(subst -, ,$(@F)))) -std=c++17 \
	    -fsized-deallocation -Wall -Wextra -g -pthread -Iinclude $< -L$(B) -Wl,-rpath,'$$ORIGIN/..' \
	    -lpincache-uring -lpincache -luring -ldl -o $@

.PHONY: test-hooks-long
PACKAGES_test-hooks-long += $(PACKAGES_test-host) $(CLANG_PACKAGES)
test-hooks-long: $(HOOKS_SANITIZED) $(B)/tests/test_hooks_race ## the hooks: a race of a million hits, and programs with sanitizers
	@$(if $(SANITIZE),$(error test-hooks-long picks its own builds: leave out SANITIZE))tests/hooks/long.sh $(B)
