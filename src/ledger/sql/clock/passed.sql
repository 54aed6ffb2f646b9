SELECT passed AS "passed!" FROM clock
