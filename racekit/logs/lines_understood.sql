SELECT file, count(*)
FROM (SELECT file FROM events UNION ALL SELECT file FROM repeats)
GROUP BY file;
