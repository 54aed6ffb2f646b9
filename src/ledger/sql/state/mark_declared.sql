UPDATE state SET declared = true WHERE NOT declared
