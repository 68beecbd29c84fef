#include "conformance/suite.h"

const conformance_case conformance_device[] = {{0}};
