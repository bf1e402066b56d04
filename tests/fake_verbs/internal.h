/* What the fake's device and its regions need of each other. */
#ifndef TESTS_FAKE_VERBS_INTERNAL_H
#define TESTS_FAKE_VERBS_INTERNAL_H

#include <infiniband/verbs.h>

#include "fake_verbs.h"

struct fake_verbs_settings regions_settings(void);
bool regions_any_in(const struct ibv_pd *pd);

#endif
