#include "conformance/suite.h"

const conformance_case conformance_log[] = {{0}};
