UPDATE receipted SET messages = $2, count = $3 WHERE id = $1
