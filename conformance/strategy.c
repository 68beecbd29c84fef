#include "conformance/suite.h"

const conformance_case conformance_strategy[] = {{0}};
