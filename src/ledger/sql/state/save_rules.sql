UPDATE state SET rules = $1
