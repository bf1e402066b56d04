# Usage: awk [-v directory=DIRECTORY -v version=VERSION] -f pages.awk HEADER
#
# Print the names of the manual pages of one public header, and write the pages if there is a directory.
#
# The header's first comment and its types make one page, and each function makes another. A declaration takes the
# /** comment above it, whose first sentence is its summary. In a comment, an empty line ends a paragraph, "Return:"
# starts the RETURN VALUE section, and @name is a parameter. A function or type with no such comment is an error.

function fail(message) {
    printf "%s:%d: %s\n", FILENAME, FNR, message >"/dev/stderr"
    failed = 1
    exit 1
}

function literal(text) {
    gsub(/\\/, "\\(rs", text)
    gsub(/-/, "\\-", text)
    return text ~ /^[.']/ ? "\\&" text : text
}

# One line of prose, with parameters in italics and the library's names in bold. Its calls go into SEE ALSO.
function prose(text,    done, word, before) {
    text = literal(text)
    while (match(text, /@[a-z_]+|pincache_[a-z_]+(\(\))?|PINCACHE_[A-Z_]+/)) {
        word = substr(text, RSTART, RLENGTH)
        before = substr(text, 1, RSTART - 1)
        text = substr(text, RSTART + RLENGTH)
        if (sub(/^@/, "", word)) {
            word = "\\fI" word "\\fP"
        } else if (sub(/\(\)$/, "", word)) {
            refer(word)
            word = "\\fB" word "\\fP(3)"
        } else {
            word = "\\fB" word "\\fP"
        }
        done = done before word
    }
    return done text "\n"
}

function refer(name) {
    if (!index(references " ", " " name " "))
        references = references " " name
}

function paragraphs(comment,    lines, count, i, text) {
    count = split(comment, lines, "\n")
    for (i = 1; i < count; i++) {
        if (lines[i] == "") {
            if (lines[i + 1] !~ /^Return: /)
                text = text ".PP\n"
        } else {
            if (sub(/^Return: /, "", lines[i])) {
                text = text ".SH RETURN VALUE\n"
                sub(/^as /, "As ", lines[i]) || sub(/^the /, "The ", lines[i]) || sub(/^how /, "How ", lines[i])
            }
            text = text prose(lines[i])
        }
    }
    return text
}

function summary(comment) {
    gsub(/\n/, " ", comment)
    gsub(/@/, "", comment)
    sub(/^pincache: /, "", comment)
    sub(/[.:;] .*/, "", comment)
    return literal(tolower(substr(comment, 1, 1)) substr(comment, 2))
}

# A prototype with one parameter a line, if it would not fit a terminal.
function prototype(code,    i, letter, depth, text) {
    gsub(/[ \n]+/, " ", code)
    sub(/ $/, "", code)
    if (length(code) <= 72)
        return literal(code) "\n"
    for (i = 1; i <= length(code); i++) {
        letter = substr(code, i, 1)
        depth += (letter == "(") - (letter == ")")
        text = text letter
        if (depth == 1 && letter == "(" && text !~ /\n/)
            text = text "\n    "
        else if (depth == 1 && letter == ",")
            text = text "\n   "
    }
    return literal(text) "\n"
}

function emit(name, text,    file) {
    print name ".3"
    if (directory == "")
        return
    file = directory "/" name ".3"
    printf "%s", text >file
    close(file)
}

function page(name, comment, synopsis, body,    names, count, i, also) {
    count = split(references, names, " ")
    for (i = 1; i <= count; i++)
        if (names[i] != name)
            also = also (also == "" ? "" : ",\n") ".BR " names[i] " (3)"
    emit(name, ".TH " toupper(name) " 3 \"\" \"pincache " version "\" \"pincache manual\"\n.nh\n.ad l\n" \
        ".SH NAME\n" name " \\- " summary(comment) "\n" \
        ".SH LIBRARY\n" literal("pkg-config --cflags --libs " library) "\n" \
        ".SH SYNOPSIS\n.nf\n.B #include <pincache/" header ".h>\n" synopsis ".fi\n" \
        ".SH DESCRIPTION\n" body ".SH SEE ALSO\n" also "\n")
}

function add_function(    name) {
    match(code, /pincache_[a-z_]+\(/)
    name = substr(code, RSTART, RLENGTH - 1)
    references = " " overview
    page(name, comment, ".PP\n" prototype(code), paragraphs(comment))
    calls = calls ".TP\n.BR " name " (3)\n" summary(comment) "\n"
}

# The members of a type as a list: each with the comment above it or beside it.
function members(    lines, count, i, line, above, beside, text) {
    count = split(code, lines, "\n")
    for (i = 2; i < count - 1; i++) {
        line = lines[i]
        if (line ~ /^ *(\/\*|\*)/) {
            line = uncomment(line)
            if (line != "")
                above = above prose(line)
            else if (lines[i] ~ /^ *\*$/)
                above = above ".IP\n"
            continue
        }
        beside = match(line, /\/\*.*/) ? prose(uncomment(substr(line, RSTART))) : ""
        gsub(/^ +|[,;] *(\/\*.*)?$/, "", line)
        text = text ".TP\n\\fB" literal(line) "\\fP\n" above beside
        above = ""
    }
    return text
}

function add_type(    words) {
    split(code, words, " ")
    if (words[2] == "{") {
        types = types ".SS " toupper(substr(comment, 1, 1)) substr(summary(comment), 2) "\n" members()
        return
    }
    types = types ".SS " words[1] " " words[2] "\n" paragraphs(comment) members()
    emit(words[2], ".so man3/" overview ".3\n")
}

function add_macros(    lines, count, i) {
    count = split(code, lines, "\n")
    macros = macros (macros == "" ? "" : ".PP\n") ".nf\n"
    for (i = 1; i < count; i++)
        if (sub(/^#define /, "", lines[i]) && sub(/( +\\)?$/, "", lines[i]))
            macros = macros "\\fB" literal(lines[i]) "\\fP\n"
    macros = macros ".fi\n.RS\n" paragraphs(comment) ".RE\n"
}

function uncomment(line) {
    sub(/ *\*\/$/, "", line)
    sub(/^ *(\/\*\*?|\*) ?/, "", line)
    return line
}

function end_declaration() {
    if (comment == "")
        fail("this declaration needs a /** comment")
    if (code ~ /^#/)
        add_macros()
    else if (code ~ /^[a-z_ ]+[{]\n/)
        add_type()
    else
        add_function()
    code = comment = ""
}

FNR == 1 {
    header = FILENAME
    gsub(/.*\/|\.h$/, "", header)
    overview = header == "pincache" ? header : "pincache_" header
    library = header ~ /^(verbs|uring|fabric)$/ ? "pincache-" header : "pincache"
}

FNR == 1 || /^\/\*\*/ { in_comment = 1 }

in_comment {
    if ($0 !~ /^(\/\*\*?| \*\/)$/)
        comment = comment uncomment($0) "\n"
    in_comment = $0 !~ /\*\/$/
    if (!in_comment && introduction == "") {
        introduction = comment
        comment = ""
    }
    next
}

code ~ /^#/ && /^$/ { end_declaration() }

code != "" || /^[a-z].*pincache_[a-z_]+\(/ || /^(struct|enum) .*[{]$/ || (comment != "" && /^#define/) {
    code = code $0 "\n"
    if (code ~ /^[a-z_ ]+[{]\n/ ? /^[}];/ : /;$/)
        end_declaration()
}

END {
    if (failed)
        exit 1
    references = " pincache pincache_tree pincache_pool pincache_verbs pincache_uring pincache_fabric"
    page(overview, introduction, "", paragraphs(introduction) ".SH CALLS\n" calls \
        (types == "" ? "" : ".SH TYPES\n" types) (macros == "" ? "" : ".SH MACROS\n" macros))
}
