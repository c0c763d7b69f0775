/* Builds DOM elements. A string always becomes a text node, so no name can turn into markup. */

/* Children may be nodes, strings or arrays of them. Anything falsy is left out. */
function fill(node, attributes, children) {
    for (const [name, value] of Object.entries(attributes))
        node.setAttribute(name, value);
    for (const child of children.flat(Infinity).filter(Boolean))
        node.append(child instanceof Node ? child : printable(child));
    return node;
}

function html(tag, attributes = {}, ...children) {
    return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
    return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const heading = (text) => html("h3", {}, text);
const caption = (...text) => html("p", {class: "muted"}, text);
const alarm = (text) => html("span", {class: "bad"}, text);
const beside = (left, right) =>
    html("div", {class: "beside"}, html("div", {}, left), html("div", {}, right));

function meter(share) {
    const bar = html("div");

    /* The content security policy blocks a style attribute, but allows the style property. */
    bar.style.width = `${100 * clamp(share, 0, 1)}%`;
    return html("div", {class: "meter"}, bar);
}

/* `pairs` are [term, value]; one without a value is left out. */
function facts(pairs) {
    return html("dl", {class: "facts"}, pairs.filter(([, value]) => value).map(
        ([term, value]) => html("div", {}, html("dt", {}, term), html("dd", {}, value))));
}

const ROWS_PER_CLICK = 200;

/* Puts the first rows into `parent`, and returns a button that adds more, if there are more. */
function unfold(parent, rows, firstCount, render) {
    const button = html("button", {type: "button"});
    let shown = 0;

    function show(count) {
        fill(parent, {}, rows.slice(shown, shown + count).map(render));
        shown = Math.min(rows.length, shown + count);
        const left = rows.length - shown;

        button.textContent = `Show ${Math.min(left, ROWS_PER_CLICK)} more` +
            (left > ROWS_PER_CLICK ? ` of ${asCount(left)}` : "");
        button.hidden = !left;
    }

    button.addEventListener("click", () => {
        show(ROWS_PER_CLICK);
        drawFigures();
    });
    show(firstCount);
    return !button.hidden && button;
}

/* `format` gets the value and its row, and returns children for the cell. */
const columnOf = (style) => (title, key, format = asText) => ({title, key, format, style});
const numberColumn = columnOf("number");
const nameColumn = columnOf("name");
const proseColumn = columnOf("prose");
const shareColumn = (title, key) =>
    numberColumn(title, key, (share) => [asShare(share), known(share) && meter(share)]);
const flagColumn = (key) => nameColumn("", key, (isSet) => isSet && alarm(key));

/* Columns that are empty in every row are left out. */
function table(rows, allColumns, firstCount = 10) {
    const columns = allColumns.filter(
        ({key}) => rows.some((row) => known(row[key]) && row[key] !== false));
    const titles = columns.map(({title, style}) => html("th", {class: style}, title));
    const body = html("tbody");
    const more = unfold(body, rows, firstCount, (row) => html("tr", {}, columns.map((column) => {
        const cell = html("td", {class: column.style}, column.format(row[column.key], row));

        if (column.style === "name")
            cell.title = cell.textContent;
        return cell;
    })));
    const head = html("thead", {}, html("tr", {}, titles));

    return [html("div", {class: "scroll"}, html("table", {}, head, body)), more];
}

function titledTable(title, rows, columns, firstCount) {
    return rows.length > 0 && [heading(title), table(rows, columns, firstCount)];
}
