# These tests reach parts that the library does not export, so they link its objects.
RCU_OBJECTS := $(call objects,$(addprefix src/,$(addprefix base/,callback.c fork.c os.c wait.c) \
    $(addprefix rcu/,deferred.c read.c slab.c srcu.c two_phase.c)))

$(addprefix $(B)/tests/test_,srcu slab staging): $(RCU_OBJECTS)
$(addprefix $(B)/tests/test_,srcu slab staging): private TEST_LIBRARIES = -lpincache -lurcu-bp
$(B)/tests/test_staging: $(call objects,$(addprefix src/tree/,btree.c coverage.c draft.c edit.c walk.c))
$(B)/tests/test_hazard: $(call objects,src/rcu/hazard.c)
