// Writes random specs that are valid, and whose values stay finite.

#ifndef FUSESTEP_TEST_RANDOM_GENERATOR_H
#define FUSESTEP_TEST_RANDOM_GENERATOR_H

#include "test/random/Dice.h"

#include <string>

namespace fusestep::test {

/// The rule's arguments are %p, %g and %t. It moves the weight by "lr" times a
/// value in which all that it computes has a part.
std::string generateRule(Dice &dice);

} // namespace fusestep::test

#endif // FUSESTEP_TEST_RANDOM_GENERATOR_H
