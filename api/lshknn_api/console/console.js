// Whatever comes from a catalogue goes into the page through textContent, so markup in it stays text.

import { Plane } from "./map.js";

const PAGE = 24, CLUSTERS = 12, MOST_HITS = 192, FIELDS_SHOWN = 5, PHOTO_SIDE = 1024;
const $ = (id) => document.getElementById(id);

// What is on show. It is kept in the address, so Back and links work. A photo is too large for that.
let view, info, photo, lastRequest, cursor;
let embedders = {}, measured = null, turn = 0, infoTimer, mapped;
const seen = new Map(); // each field's values, by their text, to suggest in the filter

const blank = (name) => ({ name, query: {}, like: [], unlike: [], filters: [], k: PAGE, map: null });
const path = (rest = "") => `collections/${encodeURIComponent(view.name)}${rest}`;
const count = (n) => n.toLocaleString("en");

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

// Talking to the service

async function call(route, body) {
  const key = sessionStorage.getItem("key");
  const response = await fetch(route, {
    method: body ? "POST" : "GET",
    headers: { "content-type": "application/json", prefer: "vectors=base64", ...(key && { authorization: `Bearer ${key}` }) },
    body: body && JSON.stringify(body),
  });
  if (response.status === 401) {
    sessionStorage.removeItem("key");
    for (const id of ["controls", "results", "map", "collection", "measure", "show-map"]) $(id).hidden = true;
    $("login").hidden = false;
    $("key").focus();
    throw new Error(key ? "That is not the API key." : "");
  }
  const reply = await response.text().then(parse).catch(() => ({ detail: `The service answered ${response.status}.` }));
  if (!response.ok) throw new Error(reply.detail);
  return reply;
}

// An integer beyond 2⁵³, such as a long article number, would otherwise lose its last digits.
function parse(text) {
  return JSON.parse(text, (_, value, { source } = {}) =>
    typeof value === "number" && /^-?\d{16,}$/.test(source) ? JSON.rawJSON(source) : value);
}

function asCurl({ route, body }) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = sessionStorage.getItem("key") ? ' -H "Authorization: Bearer $LSHKNN_API_KEY"' : "";
  const command = `curl ${quoted(new URL(route, location).href)}${key} -H 'Content-Type: application/json'`;
  // A photo is longer than an argument may be.
  return body.image ? `${command} -d @- <<'END'\n${JSON.stringify(body)}\nEND` : `${command} -d ${quoted(JSON.stringify(body))}`;
}

function guarded(action) {
  return async (event) => {
    if (event?.type === "submit") event.preventDefault();
    $("error").hidden = true;
    try {
      await action(event);
    } catch (error) {
      $("error").textContent = error.message === "Failed to fetch" ? "The service does not answer." : error.message;
      $("error").hidden = !error.message;
    }
  };
}

// From the view to a request

function filter() {
  const conditions = view.filters.map(([field, operator, value]) => ({ [field]: { [operator]: value } }));
  return conditions.length ? { where: conditions.length > 1 ? { $and: conditions } : conditions[0] } : {};
}

function request() {
  const where = filter(), { id, text, hasPhoto } = view.query;
  const query = { id, text, image: hasPhoto ? photo : undefined, like: view.like.length ? view.like : undefined };
  if (Object.values(query).every((value) => value === undefined)) {
    return { route: path("/scan"), body: { limit: PAGE, ...where } };
  }
  return { route: path("/search"), body: { ...query, ...(view.unlike.length && { unlike: view.unlike }), k: view.k, ...where } };
}

// As the field's values are, where any have been seen. Quotes force text.
function typed(field, text) {
  const known = seen.get(field);
  if (known?.has(text)) return known.get(text);
  if (known && !text.startsWith('"') && [...known.values()].every((value) => typeof value === "string")) return text;
  try {
    return parse(text);
  } catch {
    return text;
  }
}

// Drawing

async function show(changes = {}, { focus = false, remember = true } = {}) {
  view = { ...view, k: PAGE, ...changes };
  if (remember) history.pushState(null, "", `#${encodeURIComponent(JSON.stringify(view))}`);
  const mine = ++turn, start = performance.now();
  const { route, body } = (lastRequest = request());
  drawChips();
  $("results").ariaBusy = true;
  $("curl").hidden = true;
  try {
    if (info?.name !== view.name) await loadInfo();
    const [reply, chosen] = await Promise.all([call(route, body), body.id && call(path("/get"), { ids: [body.id] })]);
    if (mine !== turn) return;
    drawResults(reply, chosen?.items[0], performance.now() - start);
    if (focus) $("heading").focus();
    guarded(drawMap)();
  } catch (error) {
    if (mine !== turn) return;
    $("cards").replaceChildren();
    $("status").textContent = "";
    $("more").hidden = true;
    throw error;
  } finally {
    if (mine === turn) $("results").ariaBusy = false;
  }
}

function drawResults(reply, chosen, milliseconds) {
  const { hits, items } = reply, { id, text } = view.query;
  const subject = chosen ? titleOf(chosen).text : text ? `“${text}”` : view.query.hasPhoto ? "your photo" : "what you like";
  $("heading").textContent = hits ? `Similar to ${subject.slice(0, 80)}` : "Items";
  $("status").textContent = hits
    ? `${hits.length} found in ${reply.took_ms.toFixed(reply.took_ms < 10 ? 2 : 0)} ms, ${milliseconds.toFixed(0)} ms with the network`
    : !items.length ? "None." : view.unlike.length ? "Like an item too, to search." : "Choose one to see those most like it.";
  $("cards").replaceChildren(...[...(chosen ? [chosen] : []), ...(hits ?? items)].map((item) => card(item, item.id === id)));
  cursor = reply.cursor;
  $("more").hidden = hits ? hits.length < view.k || view.k >= MOST_HITS : !cursor;
  $("browse").hidden = !hits;
  $("results").hidden = false;
  plane.mark(hits ? [id, ...hits.map((hit) => hit.id)] : []);
  $("fields").replaceChildren(...[...seen.keys()].map((field) => new Option(field)));
}

const plane = new Plane(
  $("plane"),
  (text) => ($("map-note").textContent = text),
  (id) => guarded(() => show({ query: { id }, like: [], unlike: [] }))(),
);

// `view.map` is null while it is closed, and else says how to colour it: by a field, or by clusters.
async function drawMap() {
  const colouring = view.map, body = { ...colouring, ...filter() }, wanted = JSON.stringify([view.name, body]);
  $("show-map").ariaPressed = !($("map").hidden = !colouring);
  if (!colouring) return;
  const choices = [["clusters", { clusters: CLUSTERS }], ...[...seen.keys()].map((color) => [color, { color }])];
  $("color").replaceChildren(...choices.map(([text, choice]) => new Option(text, JSON.stringify(choice))));
  $("color").value = JSON.stringify(colouring);
  if (wanted === mapped) return;
  mapped = wanted;
  $("legend").replaceChildren(...plane.show());
  $("map-note").textContent = "Laying the items out, which takes ten seconds or more…";
  const layout = await call(path("/map"), body).catch((error) => {
    if (wanted !== mapped) return;
    $("map-note").textContent = mapped = "";
    throw error;
  });
  if (wanted !== mapped) return;
  $("map-note").textContent = `${count(layout.ids.length)} of ${count(layout.total)} items. Choose a point to see those most like it.`;
  $("legend").replaceChildren(...plane.show(layout, !body.clusters).map(([text, color]) => {
    const entry = element("li", text);
    entry.style.setProperty("--dot", color);
    return entry;
  }));
}

function pairs(value, prefix = "") {
  if (value === null || typeof value !== "object" || JSON.isRawJSON?.(value)) return [[prefix, value]];
  if (Array.isArray(value)) return value.flatMap((member) => pairs(member, prefix));
  return Object.entries(value).flatMap(([key, member]) => pairs(member, prefix ? `${prefix}.${key}` : key));
}

const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function isPicture([field, value]) {
  if (typeof value !== "string") return false;
  const isNamedSo = /image|img|photo|picture|thumb/i.test(field) || /\.(jpe?g|png|webp|avif|gif)(\?|$)/i.test(value);
  return value.startsWith("data:image/") || (/^https?:\/\//i.test(value) && isNamedSo);
}

function titleOf(item) {
  const texts = pairs(item.metadata).filter((pair) => typeof pair[1] === "string" && pair[1] && !isPicture(pair));
  const named = [/^(title|name)$/i, /title|name/i, /^text$|content|description/i].map((name) => texts.find(([field]) => name.test(field)));
  const [field, text] = named.find(Boolean) ?? texts[0] ?? [null, item.id];
  return { field, text };
}

function card(item, isChosen) {
  const node = $("card").content.firstElementChild.cloneNode(true), part = (name) => node.querySelector(name);
  const all = pairs(item.metadata), picture = all.find(isPicture), title = titleOf(item), fields = new Map();
  for (const [field, value] of all.filter((pair) => !isPicture(pair))) {
    if (!seen.has(field)) seen.set(field, new Map());
    if (seen.get(field).size < 100) seen.get(field).set(textOf(value), value);
    if (field !== title.field) fields.set(field, [...(fields.get(field) ?? []), textOf(value)]);
  }
  node.dataset.id = item.id;
  node.classList.toggle("chosen", isChosen);
  if (picture) Object.assign(part("img"), { src: picture[1], onerror: () => part("img").remove() });
  else part("img").remove();
  part(".title").textContent = title.text.slice(0, 300);
  part(".id span").textContent = part(".id span").title = item.id;
  if (item.distance !== undefined) Object.assign(part(".distance"), { textContent: Number(item.distance.toPrecision(4)), title: "distance" });
  for (const [field, values] of [...fields].slice(0, FIELDS_SHOWN)) {
    const row = part("dl").appendChild(element("div")), text = values.join(", ").slice(0, 500);
    row.append(element("dt", field), Object.assign(element("dd", text), { title: text }));
  }
  part(".open").onclick = guarded(() => show({ query: { id: item.id }, like: [], unlike: [] }, { focus: true }));
  for (const [vote, opposite] of [["like", "unlike"], ["unlike", "like"]]) {
    const button = part(`.${vote}`), others = (ids) => ids.filter((id) => id !== item.id);
    button.ariaPressed = view[vote].includes(item.id);
    button.ariaLabel = `${button.textContent} ${item.id}`;
    button.onclick = guarded(() => {
      const ids = view[vote].includes(item.id) ? others(view[vote]) : [...view[vote], item.id];
      return show({ [vote]: ids, [opposite]: others(view[opposite]) }, { focus: true });
    });
  }
  return node;
}

function drawChips() {
  const sign = (operator) => [...$("operator").options].find((option) => option.value === operator)?.text;
  const labels = {
    filters: ([field, operator, value]) => `${field} ${sign(operator)} ${JSON.stringify(value)}`,
    like: (id) => `like ${id}`,
    unlike: (id) => `unlike ${id}`,
  };
  $("chips").replaceChildren(...Object.entries(labels).flatMap(([list, label]) => view[list].map((entry, i) => {
    const chip = element("li"), button = chip.appendChild(element("button", label(entry)));
    button.ariaLabel = `Remove ${label(entry)}`;
    button.onclick = guarded(() => show({ [list]: view[list].toSpliced(i, 1) }, { focus: true }));
    return chip;
  })));
  $("text").value = view.query.text ?? "";
  $("collection").value = view.name;
}

async function loadInfo() {
  const name = view.name, loaded = await call(path());
  if (name !== view.name) return;
  if (info?.name !== name) {
    seen.clear();
    measured = null;
  }
  info = { ...loaded, name };
  const { model, job, embedder } = info, medium = embedders[embedder];
  $("facts").textContent = [
    `${count(info.count)} items`,
    `${info.dim} dimensions, ${info.metric}`,
    embedder && `${embedder}${medium ? "" : " (not offered here: serve with --embedder)"}`,
    model?.calibrated ? `${model.family} model` : "exact search",
    `recall target ${info.recall}`,
    measured && `measured ${measured.recall.toFixed(3)} (${measured.low.toFixed(3)} to ${measured.high.toFixed(3)})`,
    job && (job.error ? `last fit failed: ${job.error}` : `${job.step} ${Math.round(100 * job.done)}%`),
  ].filter(Boolean).join(" · ");
  $("text").placeholder = medium === "text" ? "Describe an item" : "An item's id";
  $("choose-photo").hidden = medium !== "image";
  clearTimeout(infoTimer);
  infoTimer = setTimeout(() => loadInfo().catch(() => {}), job && !job.error ? 1000 : 10000);
}

// What the visitor does

async function open() {
  const [{ names }, { aliases }, offer] = await Promise.all(["collections", "aliases", "embedders"].map((route) => call(route)));
  const choices = [...names, ...Object.keys(aliases)];
  embedders = offer.embedders;
  $("collection").replaceChildren(...choices.map((name) => new Option(Object.hasOwn(aliases, name) ? `${name} → ${aliases[name]}` : name, name)));
  $("login").hidden = true;
  $("empty").hidden = choices.length > 0;
  for (const id of ["controls", "collection", "measure", "show-map"]) $(id).hidden = !choices.length;
  if (!choices.length) return;
  view = blank(choices[0]);
  try {
    const linked = { ...view, ...parse(decodeURIComponent(location.hash.slice(1))) };
    if (choices.includes(linked.name)) view = linked;
  } catch {
    // The address names no view.
  }
  await show({ k: view.k }, { remember: false });
}

// Scaled down, as a phone's photo has many times the pixels that any model looks at.
async function photoFrom(file) {
  const image = await createImageBitmap(file).catch(() => Promise.reject(new Error(`${file.name} is no image that this browser reads.`)));
  const scale = Math.min(1, PHOTO_SIDE / Math.max(image.width, image.height));
  const canvas = Object.assign(element("canvas"), { width: Math.ceil(image.width * scale), height: Math.ceil(image.height * scale) });
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/jpeg", 0.92);
}

$("login").onsubmit = guarded(() => {
  sessionStorage.setItem("key", $("key").value.trim().replace(/[^ -~]/g, "?"));
  $("key").value = "";
  return open();
});
$("collection").onchange = guarded(() => show(blank($("collection").value)));
$("query").onsubmit = guarded(() => {
  const text = $("text").value.trim();
  return show({ query: !text ? {} : embedders[info.embedder] === "text" ? { text } : { id: text } });
});
$("choose-photo").onclick = () => $("photo").click();
$("photo").onchange = guarded(async () => {
  const [file] = $("photo").files;
  $("photo").value = "";
  photo = await photoFrom(file);
  await show({ query: { hasPhoto: true } }, { focus: true });
});
$("field").oninput = () => $("values").replaceChildren(...[...(seen.get($("field").value)?.keys() ?? [])].map((text) => new Option(text)));
$("filter").onsubmit = guarded(() => {
  const field = $("field").value.trim(), condition = [field, $("operator").value, typed(field, $("value").value.trim())];
  $("filter").reset();
  return show({ filters: [...view.filters, condition] });
});
$("show-map").onclick = guarded(() => {
  // At first by a field that looks like a category: one with a few texts.
  const isKind = (values) => values.size > 1 && values.size <= CLUSTERS && [...values.values()].every((value) => typeof value === "string");
  const color = [...seen].find(([, values]) => isKind(values))?.[0];
  return show({ k: view.k, map: view.map ? null : color ? { color } : { clusters: CLUSTERS } });
});
$("color").onchange = guarded(() => show({ k: view.k, map: JSON.parse($("color").value) }));
$("zoom-in").onclick = () => plane.zoom(2);
$("zoom-out").onclick = () => plane.zoom(0.5);
$("browse").onclick = guarded(() => show({ query: {}, like: [], unlike: [] }, { focus: true }));
$("more").onclick = guarded(async () => {
  const shown = $("cards").children.length, mine = turn;
  if (cursor) {
    const page = await call(lastRequest.route, { ...lastRequest.body, cursor });
    if (mine !== turn || shown !== $("cards").children.length) return;
    $("cards").append(...page.items.map((item) => card(item, false)));
    $("more").hidden = !(cursor = page.cursor);
  } else await show({ k: view.k + PAGE }, { remember: false });
  $("cards").children[shown]?.querySelector(".open").focus();
});
$("copy").onclick = async () => {
  Object.assign($("curl"), { textContent: asCurl(lastRequest), hidden: false });
  getSelection().selectAllChildren($("curl"));
  // Without HTTPS there is no clipboard to write to, and the selection has to do.
  const isCopied = await navigator.clipboard?.writeText($("curl").textContent).then(() => true, () => false);
  $("status").textContent = isCopied ? "Copied." : "Selected, for you to copy.";
};
$("measure").onclick = guarded(async () => {
  const name = view.name;
  $("measure").disabled = true;
  const report = await call(path("/evaluate"), { sample: 100 }).finally(() => ($("measure").disabled = false));
  if (name === view.name) measured = report;
  await loadInfo();
});
addEventListener("popstate", guarded(open));
guarded(open)();
