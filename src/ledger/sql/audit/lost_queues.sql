SELECT subject AS name, at FROM audit WHERE kind = 'queue' ORDER BY id DESC LIMIT 10
