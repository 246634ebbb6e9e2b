SELECT text FROM block WHERE hash(line) % (SELECT 1 + count(*) // 120 FROM block) = 0;
