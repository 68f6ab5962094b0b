#include "frontend/syntax/module.h"
#include "base/embed.h"
#include "base/file.h"
#include "frontend/text.h"
#include <string.h>

TX_EMBED(tx_library_text, "frontend/std.tx");

const char *tx_spelling_hint(tx_context *context, const tx_speller *speller, const char *otherwise) {
  return speller->best ? tx_format(context, "did you mean `%s`?", speller->best) : otherwise;
}

static void add_unique(tx_context *context, tx_map *names, const tx_statement *statement) {
  const tx_statement *earlier = tx_map_get_text(names, statement->name);
  if (earlier) {
    bool implied =
        earlier->kind == TX_STATEMENT_DECLARE && earlier->declares == TX_DECLARED_SIZE && !earlier->value;
    tx_fail_at(context, statement->span, implied ? "declare a size before the shapes that name it" : NULL,
               "`%s` is already defined, on line %d", statement->name, tx_span_line(earlier->span));
  }
  tx_map_put_text(context, names, statement->name, statement);
}

static bool is_type(const tx_statement *statement) {
  return statement && statement->kind == TX_STATEMENT_DECLARE && statement->declares == TX_DECLARED_TYPE;
}

static void resolve_type(tx_context *context, const tx_source_file *file, tx_statement *declaration) {
  const char *name = declaration->type->name;
  const tx_statement *alias = tx_map_get_text(&file->declarations, name);
  if (is_type(alias))
    declaration->alias = alias;
  if (declaration->alias || tx_type_named(name, &declaration->element_type))
    return;
  tx_speller speller = {.wanted = name};
  for (int type = 0; type < TX_TYPE_COUNT; type++)
    tx_speller_offer(&speller, tx_type_name((tx_dtype)type));
  TX_EACH (statement, file->statements)
    if (is_type(*statement))
      tx_speller_offer(&speller, (*statement)->name);
  tx_fail_at(context, declaration->type->span, tx_spelling_hint(context, &speller, TX_ALL_TYPES),
             "unknown type `%s`", name);
}

static void add_statement(tx_context *context, tx_source_file *file, tx_statement *statement);

static void declare_implied_sizes(tx_context *context, tx_source_file *file, const tx_syntax *extent) {
  TX_EACH_NODE (walk, context, extent) {
    const tx_syntax *node = walk.node;
    walk.skip_children = node->kind == TX_SYNTAX_REDUCTION;
    if (node->kind != TX_SYNTAX_NAME || tx_map_get_text(&file->assigned, node->name) ||
        tx_map_get_text(&file->declarations, node->name))
      continue;
    tx_statement *size = TX_NEW(context, tx_statement);
    *size = (tx_statement){.declares = TX_DECLARED_SIZE, .name = node->name, .span = node->name_span};
    add_statement(context, file, size);
  }
}

static void add_axis(tx_context *context, tx_source_file *file, tx_statement *axis) {
  if (file->axes.count == TX_MOST_MESH_AXES)
    tx_fail_at(context, axis->span, NULL, "a mesh has at most %d axes", TX_MOST_MESH_AXES);
  TX_PUSH(context, file->axes, axis);
}

static void add_declaration(tx_context *context, tx_source_file *file, tx_statement *declaration) {
  if (declaration->declares == TX_DECLARED_AXIS)
    add_axis(context, file, declaration);
  if (declaration->type)
    resolve_type(context, file, declaration);
  TX_EACH (extent, declaration->items)
    declare_implied_sizes(context, file, *extent);
  TX_PUSH(context, file->declared,
          (tx_declaration){.name = declaration->name,
                           .kind = declaration->declares,
                           .has_default = declaration->value || is_type(declaration),
                           .rank = declaration->items.count,
                           .type_name = declaration->alias ? declaration->alias->name : NULL,
                           .span = declaration->span});
  add_unique(context, &file->declarations, declaration);
  if (declaration->declares != TX_DECLARED_AXIS) // which is no value
    add_unique(context, is_type(declaration) ? &file->functions : &file->assigned, declaration);
}

static void add_statement(tx_context *context, tx_source_file *file, tx_statement *statement) {
  statement->file = file;
  switch (statement->kind) {
  case TX_STATEMENT_DECLARE: add_declaration(context, file, statement); break;
  case TX_STATEMENT_FUNCTION: add_unique(context, &file->functions, statement); break;
  case TX_STATEMENT_RETURN:
    tx_fail_at(context, statement->span, "a program's results are marked with `output`",
               "`return` must be the last statement of a function");
  case TX_STATEMENT_OUTPUT:
  case TX_STATEMENT_IMPORT: break;
  default: tx_collect_defined(context, statement, &file->assigned);
  }
  TX_PUSH(context, file->statements, statement);
}

static tx_source_file *parse_file(tx_context *context, tx_source source, const char *real_path) {
  if (source.length > TX_LONGEST_SOURCE)
    tx_fail(context, TX_ERROR_PROGRAM, "%s: error: a program may have at most %d MiB of text", source.path,
            TX_LONGEST_SOURCE >> 20);
  tx_source_file *file = TX_NEW(context, tx_source_file);
  file->source = tx_decode_text(context, source.path, source.text, source.length);
  file->real_path = real_path;
  tx_statements statements = tx_parse_source(context, file->source);
  TX_EACH (statement, statements)
    add_statement(context, file, *statement);
  return file;
}

static const char *real_path(tx_context *context, const char *path) {
  const char *resolved = tx_real_path(context, path);
  return resolved ? resolved : path;
}

// Files are known by their real paths, so each is read once and imports may form a cycle.
static int imported_file(tx_context *context, tx_module *module, const tx_statement *import) {
  const char *path =
      tx_path_beside(context, import->name[0] == '/' ? "" : import->span.source->path, import->name);
  const char *real = real_path(context, path);
  for (int k = 0; k < module->files.count; k++)
    if (strcmp(module->files.items[k]->real_path, real) == 0)
      return k;
  tx_source file = {.path = path};
  const char *problem = tx_read_plain_file(context, &file);
  if (problem)
    tx_fail_at(context, import->span, "the path is relative to the file that imports it",
               "cannot import `%s`: %s", path, problem);
  TX_PUSH(context, module->files, parse_file(context, file, real));
  return module->files.count - 1;
}

static int bundled_import(tx_context *context, const tx_bundled_file *file, const tx_statement *statement) {
  TX_EACH (import, file->imports)
    if (strcmp(import->name, statement->name) == 0)
      return import->file;
  tx_fail_at(context, statement->span, NULL, "cannot import `%s`: it was not saved with the program",
             statement->name);
}

// Follows the imports, through the file system unless the files are bundled, and adds the standard library.
static const tx_module *link_module(tx_context *context, tx_module *module, const tx_bundled_file *bundled) {
  for (int k = 0; k < module->files.count; k++) {
    tx_source_file *file = module->files.items[k];
    TX_EACH (statement, file->statements)
      if ((*statement)->kind == TX_STATEMENT_IMPORT)
        TX_PUSH(context, file->imports,
                (tx_import){(*statement)->name, bundled ? bundled_import(context, &bundled[k], *statement)
                                                        : imported_file(context, module, *statement)});
  }
  module->main = module->files.items[0];
  module->library =
      parse_file(context, (tx_source){"std.tx", tx_library_text, strlen(tx_library_text)}, NULL);
  return module;
}

const tx_module *tx_parse(tx_context *context, const char *path, const char *text, size_t length) {
  tx_module *module = TX_NEW(context, tx_module);
  TX_PUSH(context, module->files,
          parse_file(context, (tx_source){path, text, length}, real_path(context, path)));
  return link_module(context, module, NULL);
}

const tx_module *tx_parse_bundle(tx_context *context, tx_bundle bundle) {
  tx_module *module = TX_NEW(context, tx_module);
  TX_EACH (file, bundle)
    TX_PUSH(context, module->files, parse_file(context, file->source, NULL));
  return link_module(context, module, bundle.items);
}

tx_bundle tx_module_bundle(tx_context *context, const tx_module *module) {
  tx_bundle bundle = {0};
  TX_EACH (file, module->files)
    TX_PUSH(context, bundle, (tx_bundled_file){*(*file)->source, (*file)->imports});
  return bundle;
}

tx_declarations tx_module_declarations(const tx_module *module) { return module->main->declared; }

bool tx_module_has_mesh(const tx_module *module) { return module->main->axes.count > 0; }

const char *tx_module_path(const tx_module *module) { return module->main->source->path; }

static const char *name_at(tx_statements statements, uint32_t offset, const char *outer) {
  const tx_statement *last = NULL;
  TX_EACH (statement, statements)
    if ((*statement)->span.offset <= offset && (!last || (*statement)->span.offset >= last->span.offset))
      last = *statement;
  if (!last || last->kind == TX_STATEMENT_RETURN)
    return outer;
  return name_at(
      last->body, offset,
      last->kind == TX_STATEMENT_LOOP || last->kind == TX_STATEMENT_SCAN || !last->name ? outer : last->name);
}

const char *tx_module_name_at(const tx_module *module, tx_span span) {
  TX_EACH (file, module->files)
    if ((*file)->source == span.source)
      return name_at((*file)->statements, span.offset, NULL);
  return NULL;
}
