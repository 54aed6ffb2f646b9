SELECT rules, declared FROM state
