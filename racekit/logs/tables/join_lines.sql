UPDATE block SET text = whole FROM fragments WHERE line = first;
DELETE FROM block WHERE line IN (SELECT unnest(list_filter(lines, lambda n: n <> first)) FROM fragments);
