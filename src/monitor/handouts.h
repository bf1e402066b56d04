/* The old names of validation.h. */
#ifndef MONITOR_HANDOUTS_H
#define MONITOR_HANDOUTS_H

#include "monitor/validation.h"

#define TRUST_GIVEN PAGE_VALIDATED
#define trust_index validation_index

#endif
