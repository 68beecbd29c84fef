#include "conformance/suite.h"

const conformance_case conformance_data[] = {{0}};
