/* Line plots as SVG, with a logarithmic axis of nanoseconds. */
#ifndef BENCH_PLOT_H
#define BENCH_PLOT_H

#include <stddef.h>

enum { PLOT_LINES = 5, PLOT_POINTS = 8 };

struct plot {
    const char *file, *title, *x_title;
    size_t points;
    const char *x_labels[PLOT_POINTS]; /* evenly spaced */
    const char *names[PLOT_LINES];
    double values[PLOT_LINES][PLOT_POINTS]; /* 0 where a line has no point */
};

void plot_write(const struct plot *plot, const char *directory);

#endif
