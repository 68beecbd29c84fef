/* How the commands that train and measure print their figures. */
#ifndef CLI_COMMANDS_FIGURES_H
#define CLI_COMMANDS_FIGURES_H

#include "core/run/validation.h"

/* With that many decimals, unless it is so large that they would crowd the line. */
ct_figure cli_decimals(double value, int decimals);
/* A sample's most tokens: "512", or for a pair "2 x 512". */
ct_figure cli_sample_size(const ct_spec *spec);
/* "  NAME VALUE" for each of the objective's metrics. The caller frees it. */
char *cli_objective_metrics(const ct_spec *spec, const ct_validation *result);

#endif
