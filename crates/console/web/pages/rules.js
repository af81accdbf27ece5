// Retention rules: those in force, or every version of one datasource's.

import { list } from "../api.js";
import { h, link } from "../dom.js";
import { decoded, json, time } from "../format.js";
import { badge, card, code, heading, loaded, note, table } from "../parts.js";

const VERSIONS_LISTED = 100;

/** @param {Api.RuleSet} set */
function rules({ payload }) {
  const parsed = json(decoded(payload));
  if (!Array.isArray(parsed)) {
    return code(decoded(payload));
  }
  const items = parsed.map((rule) => {
    const { type, ...settings } = Object(rule);
    const action = /^(load|drop|broadcast)/.exec(type)?.[0] ?? "unknown";
    const described = Object.entries(settings).map(([name, value]) => `${name} ${JSON.stringify(value)}`);
    return h("li", {}, badge(action), ` ${type} `, h("code", {}, described.join(", ")));
  });
  return items.length > 0 ? h("ol", {}, ...items) : "None of its own";
}

/** @param {import("../parts.js").Visit} visit */
export default function ({ parameters, signal }) {
  const datasource = parameters.get("datasource");
  if (datasource) {
    const load = () => list("ListRuleHistory", "rule_sets", { datasource, limit: VERSIONS_LISTED }, signal);
    const versions = loaded(signal, load, (sets) => [
      table(sets, [["Set at, UTC", (it) => time(it.version)], ["Rules", rules]], "It has never had rules of its own, so those of _default apply."),
    ]);
    return [heading(`Rules of ${datasource}`, link("All rules", "rules")), card("Versions, the one in force first", versions)];
  }
  const current = loaded(signal, () => list("ListRules", "rule_sets", {}, signal), (sets) => [
    table(sets, [["Datasource", ({ datasource }) => link(datasource, "rules", { datasource })], ["Rules", rules], ["Set at, UTC", (it) => time(it.version)]]),
  ]);
  return [heading("Rules"), card("In force", note("The first rule that matches a segment applies. Those of _default follow each datasource's own."), current)];
}
