-- Python has already mended the bytes and line ends that this reader would reject.
CREATE TEMP TABLE block AS
SELECT
    $before + row_number() OVER () AS line,
    text,
    NULL::UBIGINT AS host,
    NULL::UBIGINT AS source,
    NULL::BIGINT AS stamp,
    NULL::BOOLEAN AS zoned,
    NULL::INTEGER AS resolution
FROM read_csv(
    $path, columns = {text: 'VARCHAR'}, force_not_null = ['text'], delim = chr(1), quote = '',
    escape = '', new_line = '\n', header = false, auto_detect = false, parallel = false,
    max_line_size = $size, buffer_size = $size
);
