#include "plot.h"

#include <math.h>

#include "measure.h"

enum { WIDTH = 720, HEIGHT = 400, LEFT = 70, RIGHT = 560, TOP = 50, BOTTOM = 340 };

/* Dashes as well as colours, for print and for the colour-blind. */
static const struct {
    const char *colour, *dashes;
} styles[PLOT_LINES] = {
    {"#0060b0", "none"}, {"#d05000", "none"}, {"#d05000", "6 4"}, {"#008060", "2 3"}, {"#707070", "10 3 2 3"},
};

/* Powers of ten. */
struct span {
    int low, high;
};

static struct span span_of(const struct plot *plot)
{
    double least = INFINITY, most = 0;

    for (size_t line = 0; line < PLOT_LINES; line++) {
        for (size_t i = 0; i < plot->points; i++) {
            least = plot->values[line][i] ? fmin(least, plot->values[line][i]) : least;
            most = fmax(most, plot->values[line][i]);
        }
    }
    REQUIRE(most > 0);
    return (struct span){(int)floor(log10(least)), (int)floor(log10(most)) + 1};
}

static double x_of(const struct plot *plot, size_t point)
{
    return LEFT + (RIGHT - LEFT) * ((double)point + 0.5) / (double)plot->points;
}

static double y_of(struct span span, double power)
{
    return BOTTOM - (BOTTOM - TOP) * (power - span.low) / (span.high - span.low);
}

static void text(FILE *out, double x, double y, const char *anchor, const char *words)
{
    fprintf(out, "<text x='%.0f' y='%.0f' text-anchor='%s'>%s</text>\n", x, y, anchor, words);
}

static void draw_axes(FILE *out, const struct plot *plot, struct span span)
{
    static const char *const units[] = {"ns", "µs", "ms", "s"};

    for (int power = span.low; power <= span.high; power++) {
        const int unit = power < 0 ? 0 : power / 3;
        char label[32];

        snprintf(label, sizeof(label), "%g %s", pow(10, power - 3 * unit), units[unit]);
        fprintf(out, "<path d='M%d %.1fH%d' stroke='#ddd'/>\n", LEFT, y_of(span, power), RIGHT);
        text(out, LEFT - 8, y_of(span, power) + 4, "end", label);
    }
    for (size_t i = 0; i < plot->points; i++)
        text(out, x_of(plot, i), BOTTOM + 20, "middle", plot->x_labels[i]);
    text(out, (LEFT + RIGHT) / 2.0, BOTTOM + 44, "middle", plot->x_title);
    text(out, LEFT, TOP - 22, "start", plot->title);
}

static void draw_line(FILE *out, const struct plot *plot, struct span span, size_t line)
{
    const double legend = TOP + 10 + 24 * (double)line;
    char command = 'M';

    fprintf(out, "<path fill='none' stroke='%s' stroke-dasharray='%s' stroke-width='%d' d='M%d %.0fh28",
            styles[line].colour, styles[line].dashes, line ? 2 : 3, RIGHT + 14, legend);
    for (size_t i = 0; i < plot->points; i++) {
        if (plot->values[line][i]) {
            fprintf(out, "%c%.1f %.1f", command, x_of(plot, i), y_of(span, log10(plot->values[line][i])));
            command = 'L';
        }
    }
    fprintf(out, "'/>\n");
    text(out, RIGHT + 48, legend + 4, "start", plot->names[line]);
}

void plot_write(const struct plot *plot, const char *directory)
{
    const struct span span = span_of(plot);
    char path[4096];

    snprintf(path, sizeof(path), "%s/%s", directory, plot->file);
    FILE *const out = fopen(path, "w");
    REQUIRE(out);
    fprintf(out,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' font-size='13'>\n"
            "<rect width='100%%' height='100%%' fill='white'/>\n",
            WIDTH, HEIGHT);
    draw_axes(out, plot, span);
    for (size_t line = 0; line < PLOT_LINES; line++)
        draw_line(out, plot, span, line);
    fprintf(out, "</svg>\n");
    REQUIRE(fclose(out) == 0);
}
