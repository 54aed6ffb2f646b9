UPDATE lanes SET owner = $2, term = $3, receipts = $4, heir = NULL WHERE name = $1
