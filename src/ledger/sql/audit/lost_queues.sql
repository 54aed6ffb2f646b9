SELECT subject AS name, at AS "at!" FROM audit WHERE kind = 'queue' ORDER BY batch DESC, id DESC LIMIT 10
