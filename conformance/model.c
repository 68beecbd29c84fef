#include "conformance/suite.h"

const conformance_case conformance_model[] = {{0}};
