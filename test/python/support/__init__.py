"""References, the table of rules and the checks that the tests share."""
