/* The report's page: a summary that is also the legend, the charts, and the settings. It has no
 * script and fetches nothing. */
#include "cli/report/report.h"

#include <string.h>

static const char HEAD[] =
    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
    "style-src 'unsafe-inline'\">\n"
    "<style>\n"
    ":root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }\n"
    "body { max-width: 1200px; margin: 2em auto; padding: 0 1em }\n"
    "h1 { font-size: 1.5em } h2 { font-size: 1.15em } small { opacity: .65; font-weight: 400 }\n"
    ".wide { overflow-x: auto } table { border-collapse: collapse }\n"
    "th, td { padding: .3em 1.5em .3em 0; text-align: left; vertical-align: top;\n"
    "  border-bottom: 1px solid #8884; max-width: 28em; overflow-wrap: break-word }\n"
    "i { display: inline-block; width: .8em; height: .8em; margin-right: .5em;\n"
    "  border-radius: 2px; background: currentColor }\n"
    "main { display: grid; gap: 1.5em 2em; margin: 2em 0;\n"
    "  grid-template-columns: repeat(auto-fill, minmax(min(100%, 440px), 1fr)) }\n"
    "figure { margin: 0 } figcaption, summary { font-weight: 600 } details { margin-top: 1.5em }\n"
    "text { font-size: 12px; fill: currentColor; opacity: .7 } .grid { stroke: #8884 }\n"
    "polyline { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round }\n"
    "polygon { fill: currentColor; fill-opacity: .18; stroke: currentColor; stroke-opacity: .3 }\n"
    "circle { fill: currentColor }\n";

/* Escapes the text for HTML. */
static void write_text(FILE *page, const char *text) {
    for (; *text; text++) {
        if (strchr("&<>\"'", *text))
            fprintf(page, "&#%d;", *text);
        else
            fputc(*text, page);
    }
}

/* The first colours are Okabe and Ito's, which colour-blind readers can tell apart. */
static void write_colours(FILE *page, int run_count) {
    static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73",
                                          "#cc79a7", "#e69f00", "#56b4e9"};
    for (int i = 0; i < run_count; i++) {
        if (i < CT_COUNT(colours))
            fprintf(page, ".run-%d { color: %s }\n", i, colours[i]);
        else
            fprintf(page, ".run-%d { color: hsl(%d, 55%%, 50%%) }\n", i, i * 137 % 360);
    }
}

static void write_name(FILE *page, const report_run *runs, int index) {
    fprintf(page, "<th><i class=\"run-%d\"></i>", index);
    write_text(page, runs[index].name);
    fputs("</th>", page);
}

static void write_last(FILE *page, const report_series *series) {
    fprintf(page, "<td>%s</td>",
            series->count ? report_figure(series->points[series->count - 1].value, UNIT_PLAIN).text
                          : "&ndash;");
}

static void write_summary(FILE *page, const report_run *runs, int run_count) {
    fputs("<div class=\"wide\"><table><tr><th>Run</th><th>Steps</th><th>Tokens</th>"
          "<th>Last loss</th><th>Last validation loss</th></tr>\n",
          page);
    for (int i = 0; i < run_count; i++) {
        fputs("<tr>", page);
        write_name(page, runs, i);
        fprintf(page, "<td>%.0f</td><td>%s</td>", runs[i].last_step,
                report_figure(runs[i].tokens, UNIT_COUNT).text);
        write_last(page, &runs[i].series[REPORT_LOSS]);
        write_last(page, &runs[i].series[REPORT_VAL_LOSS]);
        if (runs[i].diverged > 0)
            fprintf(page, "<td><b>The loss was not finite at step %.0f</b></td>", runs[i].diverged);
        fputs("</tr>\n", page);
    }
    fputs("</table></div>\n", page);
}

/* NULL if the run lacks the setting. */
static const char *value_of(const report_run *run, const char *section, const char *key) {
    const ct_entry *entry = ct_options_entry(ct_config_section(run->config, section), key);
    return entry ? entry->value : NULL;
}

static bool is_shared(const report_run *runs, int run_count, const char *section, const char *key) {
    const char *first = value_of(&runs[0], section, key);
    for (int i = 0; i < run_count; i++) {
        const char *value = value_of(&runs[i], section, key);
        if (!first || !value || strcmp(first, value) != 0)
            return false;
    }
    return true;
}

static void write_setting(FILE *page, const report_run *runs, int columns, const char *section,
                          const char *key) {
    fputs("<tr><td>", page);
    write_text(page, section);
    fputc('.', page);
    write_text(page, key);
    for (int i = 0; i < columns; i++) {
        const char *value = value_of(&runs[i], section, key);
        fputs("</td><td>", page);
        write_text(page, value ? value : "–");
    }
    fputs("</td></tr>\n", page);
}

/* `all` has every key that any run has. */
static void write_differences(FILE *page, const ct_config *all, const report_run *runs,
                              int run_count) {
    fputs("<h2>Settings that differ</h2>\n<div class=\"wide\"><table><tr><th>Setting</th>", page);
    for (int i = 0; i < run_count; i++)
        write_name(page, runs, i);
    fputs("</tr>\n", page);
    for (int i = 0; i < all->section_count; i++) {
        const ct_options *section = all->sections[i];
        for (int k = 0; k < section->entry_count; k++)
            if (!is_shared(runs, run_count, section->name, section->entries[k].key))
                write_setting(page, runs, run_count, section->name, section->entries[k].key);
    }
    fputs("</table></div>\n", page);
}

static void write_shared(FILE *page, const ct_config *all, const report_run *runs, int run_count) {
    fprintf(page, "<details><summary>Settings%s</summary><div class=\"wide\"><table>\n",
            run_count > 1 ? " in common" : "");
    for (int i = 0; i < all->section_count; i++) {
        const ct_options *section = all->sections[i];
        for (int k = 0; k < section->entry_count; k++)
            if (is_shared(runs, run_count, section->name, section->entries[k].key))
                write_setting(page, runs, 1, section->name, section->entries[k].key);
    }
    fputs("</table></div></details>\n", page);
}

static void add_keys(ct_config *all, const ct_config *one) {
    for (int i = 0; i < one->section_count; i++) {
        const ct_options *section = one->sections[i];
        for (int k = 0; k < section->entry_count; k++)
            ct_options_put(ct_config_section(all, section->name), section->entries[k].key, "", "",
                           "");
    }
}

static void write_configs(FILE *page, const report_run *runs, int run_count) {
    ct_config *all = ct_config_create();
    for (int i = 0; i < run_count; i++)
        add_keys(all, runs[i].config);
    if (run_count > 1)
        write_differences(page, all, runs, run_count);
    write_shared(page, all, runs, run_count);
    ct_config_destroy(all);
}

void report_write_page(FILE *page, const report_run *runs, int run_count) {
    fputs(HEAD, page);
    write_colours(page, run_count);
    fputs("</style>\n<title>ctrain: ", page);
    write_text(page, runs[0].name);
    fputs("</title></head><body>\n<h1>Training report</h1>\n", page);
    write_summary(page, runs, run_count);
    fputs("<main>\n", page);
    for (int metric = 0; metric < REPORT_METRIC_COUNT; metric++)
        report_write_chart(page, runs, run_count, metric);
    fputs("</main>\n", page);
    write_configs(page, runs, run_count);
    fputs("</body></html>\n", page);
}
