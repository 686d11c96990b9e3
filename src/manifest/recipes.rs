//! Reads a file of recipes.

use serde_saphyr::Spanned;

use crate::model::Recipe;

/// The file is a YAML list, or several. An error names the line.
pub fn recipes(text: &str) -> Result<Vec<Recipe>, String> {
    let options = serde_saphyr::options! { with_snippet: false };
    let documents: Vec<Vec<Spanned<Recipe>>> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| error.to_string())?;
    let mut recipes: Vec<Recipe> = Vec::new();
    for Spanned { value: recipe, referenced, .. } in documents.into_iter().flatten() {
        if recipes.iter().any(|earlier| earlier.name == recipe.name) {
            return Err(format!(
                "there is a second recipe named {} at line {}",
                recipe.name,
                referenced.line()
            ));
        }
        recipes.push(recipe);
    }
    Ok(recipes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::recipe::SHIPPED;

    #[test]
    fn the_shipped_recipes_read_the_same_as_windows_saves_them() {
        let shipped = recipes(SHIPPED).unwrap();
        let names: Vec<_> = shipped.iter().map(|recipe| recipe.name.as_str()).collect();
        assert_eq!(names, ["nginx", "haproxy", "prometheus", "sighup", "files"]);
        assert_eq!(recipes(&format!("\u{feff}{}", SHIPPED.replace('\n', "\r\n"))).unwrap(), shipped);
    }

    #[test]
    fn a_number_in_a_command_is_a_word() {
        let read = recipes("- {name: a, check: [kill, -0, 1]}").unwrap();
        assert_eq!(read[0].check.as_ref().unwrap().words(), ["kill", "-0", "1"]);
    }

    #[test]
    fn a_mistake_is_refused_with_its_line() {
        for (mistake, cause) in [
            ("{name: a}", "second recipe"),
            ("{name: B}", "lower-case"),
            ("{name: b, exce: [nginx]}", "exce"),
            ("{name: b, exec: []}", "a program"),
            ("{name: b, exec: [nginx -s reload]}", "a program"),
            ("{name: b, exec: nginx -s reload}", "sequence"),
            ("{name: b, exec: [a], http: {port: 1, path: /}}", "both"),
            ("{name: b, http: {port: 0, path: /}}", "nonzero"),
            ("{name: b, http: {port: 1, path: 'http://other/'}}", "not a path"),
            ("{name: b, http: {port: 1, path: /, method: CONNECT}}", "CONNECT"),
            ("{exec: [a]}", "name"),
        ] {
            let error = recipes(&format!("- name: a\n\n- {mistake}\n")).unwrap_err();
            assert!(error.contains("line 3") && error.contains(cause), "{mistake}: {error}");
        }
    }
}
