#include "conformance/suite.h"

const conformance_case conformance_checkpoint[] = {{0}};
