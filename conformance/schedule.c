#include "conformance/suite.h"

const conformance_case conformance_schedule[] = {{0}};
